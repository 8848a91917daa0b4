"""The output: corrected lines, navigation, tables and the report."""
