"""The report: one page with the verdict, the tables and the plots."""
