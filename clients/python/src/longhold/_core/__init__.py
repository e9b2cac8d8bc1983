"""What the client does, written once and free of I/O. `steps` explains how."""
