"""What the files say, before anything is rendered."""
