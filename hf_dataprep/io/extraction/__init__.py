"""From a document's bytes to its text. Worker processes import these modules, so they import little themselves."""
