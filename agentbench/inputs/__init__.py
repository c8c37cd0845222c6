"""Reading run folders and published results into one form, for compare, report and export."""
