"""Cases, the power flow, systems, events and `simulate`. Users reach them through `jaxgrid`."""
