"""The library's coordinator, served to each caller on stored sessions."""
