from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Identity(_message.Message):
    __slots__ = ("type", "name", "endpoint", "services")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    SERVICES_FIELD_NUMBER: _ClassVar[int]
    type: str
    name: str
    endpoint: str
    services: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, type: _Optional[str] = ..., name: _Optional[str] = ..., endpoint: _Optional[str] = ..., services: _Optional[_Iterable[str]] = ...) -> None: ...

class Registration(_message.Message):
    __slots__ = ("is_registered", "error")
    IS_REGISTERED_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    is_registered: bool
    error: str
    def __init__(self, is_registered: _Optional[bool] = ..., error: _Optional[str] = ...) -> None: ...

class Claims(_message.Message):
    __slots__ = ("claims",)
    class Claim(_message.Message):
        __slots__ = ("namespace", "uid", "name")
        NAMESPACE_FIELD_NUMBER: _ClassVar[int]
        UID_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        namespace: str
        uid: str
        name: str
        def __init__(self, namespace: _Optional[str] = ..., uid: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    claims: _containers.RepeatedCompositeFieldContainer[Claims.Claim]
    def __init__(self, claims: _Optional[_Iterable[_Union[Claims.Claim, _Mapping]]] = ...) -> None: ...

class Prepared(_message.Message):
    __slots__ = ("by_uid",)
    class Device(_message.Message):
        __slots__ = ("requests", "pool", "name", "cdi_names")
        REQUESTS_FIELD_NUMBER: _ClassVar[int]
        POOL_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        CDI_NAMES_FIELD_NUMBER: _ClassVar[int]
        requests: _containers.RepeatedScalarFieldContainer[str]
        pool: str
        name: str
        cdi_names: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, requests: _Optional[_Iterable[str]] = ..., pool: _Optional[str] = ..., name: _Optional[str] = ..., cdi_names: _Optional[_Iterable[str]] = ...) -> None: ...
    class Outcome(_message.Message):
        __slots__ = ("devices", "error")
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        ERROR_FIELD_NUMBER: _ClassVar[int]
        devices: _containers.RepeatedCompositeFieldContainer[Prepared.Device]
        error: str
        def __init__(self, devices: _Optional[_Iterable[_Union[Prepared.Device, _Mapping]]] = ..., error: _Optional[str] = ...) -> None: ...
    class ByUidEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Prepared.Outcome
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Prepared.Outcome, _Mapping]] = ...) -> None: ...
    BY_UID_FIELD_NUMBER: _ClassVar[int]
    by_uid: _containers.MessageMap[str, Prepared.Outcome]
    def __init__(self, by_uid: _Optional[_Mapping[str, Prepared.Outcome]] = ...) -> None: ...

class Unprepared(_message.Message):
    __slots__ = ("by_uid",)
    class Outcome(_message.Message):
        __slots__ = ("error",)
        ERROR_FIELD_NUMBER: _ClassVar[int]
        error: str
        def __init__(self, error: _Optional[str] = ...) -> None: ...
    class ByUidEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Unprepared.Outcome
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Unprepared.Outcome, _Mapping]] = ...) -> None: ...
    BY_UID_FIELD_NUMBER: _ClassVar[int]
    by_uid: _containers.MessageMap[str, Unprepared.Outcome]
    def __init__(self, by_uid: _Optional[_Mapping[str, Unprepared.Outcome]] = ...) -> None: ...
