"""Cases: behaviour that is written once and run on every server."""
