"""What any remote server needs. Nothing here knows the tools: start reading at http.py."""
