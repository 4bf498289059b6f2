"""Loop IR to loop IR. Each pass is a function from a program to a program, and knows no stages."""
