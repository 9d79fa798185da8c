"""Examples of an onnxscript rule: valid graphs on which it fires, made from its own pattern."""
