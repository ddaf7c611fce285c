"""What is done with a result: checks, the evidence, files and simulation."""
