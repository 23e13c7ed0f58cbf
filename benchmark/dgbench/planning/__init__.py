"""From a sweep file to the runs that it asks for. Nothing here touches the store."""
