"""What a release changes for the server's users, and whether its version says so."""
