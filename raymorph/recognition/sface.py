"""SFace (Zhong et al., 2021), as OpenCV publishes it in ONNX files."""

from raymorph.pretrained.weights import Weights
from raymorph.recognition.system import Description
from raymorph.views import ARCFACE

WEIGHTS = Weights(
    {
        "face_recognition_sface_2021dec.onnx": "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        "face_recognition_sface_2021dec_int8bq.onnx": (
            "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee"
        ),
    },
    "https://huggingface.co/opencv/face_recognition_sface",
    terms="Apache-2.0",
    download="https://huggingface.co/opencv/face_recognition_sface/resolve/main/face_recognition_sface_2021dec.onnx",
)
DESCRIPTION = Description(size=112, view=ARCFACE, mean=(0, 0, 0), std=(1, 1, 1))
