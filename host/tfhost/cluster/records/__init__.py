"""`tfhost batch --records`: one prediction for each row of a file.

`readers` turns a file into blocks of inputs, `scoring` runs them, and `writers` saves the results.
"""
