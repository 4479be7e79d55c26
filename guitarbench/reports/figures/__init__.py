"""Each figure is a function that returns a matplotlib figure, which `savefig` writes as PDF or SVG."""
