"""The Messages API as it travels: requests, errors, streams, routes and threads."""
