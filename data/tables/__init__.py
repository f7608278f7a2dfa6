"""Reading tables as clinics save them. `retinacast.data.sources` is the way in."""
