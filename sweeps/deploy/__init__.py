"""The parts of an exported model: choosing it, its file, its ONNX graph, and reading new rows for it.
It may import worker, plan and data.
"""
