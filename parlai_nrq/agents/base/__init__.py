"""What the redundancy agents share. None of these is an agent by itself."""
