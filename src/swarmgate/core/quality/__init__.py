"""What steps cost in the quality of answers: outcomes, the losses that they show, and the random control."""
