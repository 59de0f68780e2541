"""The lookup page and the JSON API. Routes check who asks, call a service and show what it returns."""
