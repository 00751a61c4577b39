"""Teams: assembling them, their turns, and the notices that keep every thread informed."""
