from pipeline.protocols.request_codec import RequestCodec

CODEC = RequestCodec(protocol="anthropic")
