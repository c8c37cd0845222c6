"""What people read: tables and the live view."""
