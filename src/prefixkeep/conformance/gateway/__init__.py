"""Does a gateway keep thinking intact?"""
