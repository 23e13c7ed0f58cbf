"""Parts that several algorithms share. Outside plugins may use them: see docs/plugins.md."""
