"""The errors that this package raises. Each message gives the cause and the remedy."""


class HeteroPySparkError(Exception):
    """Base of every error in this package."""


class SettingsError(HeteroPySparkError):
    """A task argument, connection or command-line option cannot be used."""


class ArchiveError(HeteroPySparkError):
    """An environment archive would not work on the cluster."""


class BuildError(HeteroPySparkError):
    """The environments cannot be built from the requirements."""


class StoreError(HeteroPySparkError):
    """The archive store cannot be used safely."""


class UnreachableError(HeteroPySparkError):
    """A file system or a YARN service does not answer us, or refuses us."""


class RefusedError(UnreachableError):
    """A YARN web service answers, and will not do this for our user."""


class BadAnswerError(UnreachableError):
    """Something answers in a YARN web service's place, such as a gateway that cannot reach it just now."""


class JobError(HeteroPySparkError):
    """The Spark application did not succeed."""


class ForgottenError(JobError):
    """YARN no longer knows the application, so it may have succeeded."""


class SandboxError(HeteroPySparkError):
    """The local cluster cannot be started or found."""
