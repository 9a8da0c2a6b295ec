"""HTML from plain data: the review page, `report.html` and notebook tables."""
