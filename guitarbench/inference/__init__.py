"""From audio or features to a prediction."""
