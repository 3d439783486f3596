"""The project's networks in PyTorch, for training and export. An edge device never imports this package.

Every network takes RGB from 0 to 255. The bundled ones use only convolution, ReLU, add, resize and mean, which every
target supports.

A layer's attribute name is a stored format: it is the `state_dict` key in checkpoints, and it names the ONNX nodes,
whose hash identifies an embedding space. Do not rename a layer.
"""
