"""The one reader of shell text. Nothing is ever run."""
