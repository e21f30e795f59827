import numpy as np


def softmax(x: np.ndarray) -> dict[str, np.ndarray]:
    y = x.astype(np.float32)
    y -= y.max(axis=1, keepdims=True)
    np.exp(y, out=y)
    y /= y.sum(axis=1, keepdims=True)
    return {"y": y}
