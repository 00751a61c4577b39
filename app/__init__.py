"""The Muster service. Nothing in this package is public but `app.main:app`."""
