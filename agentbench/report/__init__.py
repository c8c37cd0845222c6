"""What people and programs read: tables, the live view, comparisons, the page and exports."""
