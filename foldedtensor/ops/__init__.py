"""Operations from a plain tensor and a layout to another such pair."""
