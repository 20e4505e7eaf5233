"""Human-readable results: tables, plots, image galleries and `report.html`."""
