"""Files of traffic, which lose responses, scrub signatures and come in any order."""
