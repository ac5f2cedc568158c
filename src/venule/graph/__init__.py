"""From a vessel mask to centrelines: branches, junctions and whole vessels. Points are (x, y) in pixels."""
