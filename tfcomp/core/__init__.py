"""What every layer uses: errors, files, settings and flagfiles."""
