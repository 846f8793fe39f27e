"""The systems that kernq is measured beside."""
