"""The loops that protect services from batch work. They measure, and qos/protection/ decides.

Reading every pod five times a second would cost too much. So each loop surveys all of them now and
then, and in between watches only the few that are using its resource.
"""
