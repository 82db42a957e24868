"""The workbench: HTML pages and a JSON API over the same functions as the CLI."""
