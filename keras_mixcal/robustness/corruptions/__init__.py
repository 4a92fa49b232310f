"""Noise, blur, weather and other common corruptions of images."""
