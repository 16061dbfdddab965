"""What it means for two rows to be near."""
