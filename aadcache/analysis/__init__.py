"""From any source of predictions to a comparison, and from that to frames and the gate."""
