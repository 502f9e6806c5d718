"""One owner for each kind of code address outside the instructions. Each writes after layout."""
