"""The controls and view handling that the modules share. Only the application can import these."""
