"""Operations from a tensor and a layout to a plain tensor and a layout.

The tensor is plain, or else the caller has turned dispatch off: see `carrier.operand`.
"""
