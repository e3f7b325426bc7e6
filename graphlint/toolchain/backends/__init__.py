"""The back ends that come with graphlint. Each imports its toolchain only when it is used."""
