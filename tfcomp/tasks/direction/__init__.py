"""The direction of an event, from its sequence of pulses."""
