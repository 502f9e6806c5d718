"""What every target shares: registers, instructions, labels and the editable list."""
