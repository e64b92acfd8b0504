"""The ONNX file. Only exporting needs the package `onnx`, so nothing else imports this one."""
