"""The prepared dataset on disk, its splits, and the sets that can be prepared."""
